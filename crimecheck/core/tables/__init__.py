"""Reading tables as people and instruments save them.

A file gives the numbers that a clean one would, or a message that names the cause. It is never
guessed at, and nothing in it is run. `read.read_table` takes a file through these stages:

    files, workbook   bytes, or a sheet's cells, become lines of text
    touchstone        a network analyser's records become ordinary rows
    lines             comments and empty lines are told from rows
    blocks            the rows are cut into tables, without their preambles and closing notes
    dialect, header   the separator of the chosen block, its first row and its names
    decimal_mark      a point or a comma
    parse             pandas reads the rows, and the result is checked
    summary           a total or a mean under the rows is refused

`arrays` makes a table of NumPy, MATLAB and HDF5 files, which need none of that. `cells` says what a
number looks like, and `columns` finds a column and its numbers in the finished table.
"""
