"""What single suites need. Each suite imports its own part, beside `torchstone.judge`."""
