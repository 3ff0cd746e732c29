"""Loading a model, and what slant knows about one."""
