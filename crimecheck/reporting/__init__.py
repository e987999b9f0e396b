"""Results as pages, pictures, and tables for a paper.

`results` finds the module that knows a result (`run`, `audit`, `stress`, ...), which turns it into
the `Section`s of `page`: marks, sentences, tables and figures, with no markup. `writing` then hands
those to `html_page` or `paper`, by the file's ending. All text passes through `privacy` there, and
is escaped there, so a module that makes sections need think of neither.
"""
