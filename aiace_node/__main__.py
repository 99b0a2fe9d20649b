"""`python -m aiace_node` is `aiace-node`."""

from aiace_node.cli.main import main

if __name__ == "__main__":
    main()
