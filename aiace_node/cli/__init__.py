"""The `aiace-node` command: one module per subcommand."""
