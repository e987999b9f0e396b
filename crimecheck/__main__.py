"""`python -m crimecheck`."""

from crimecheck.cli.app import main

if __name__ == "__main__":
    main()
