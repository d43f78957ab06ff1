"""A file or a Hugging Face data set of questions, as an environment of one turn."""
