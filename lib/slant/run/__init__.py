"""Running a model: from tokens, through the packer and a runner, to a result."""
