"""One module for each subcommand of `torchstone`, each with a `main` that takes the parsed arguments."""
