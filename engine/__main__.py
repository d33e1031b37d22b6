"""`python -m tallytree` is the `tallytree` command."""

from tallytree.cli.main import main

if __name__ == "__main__":
    main()
