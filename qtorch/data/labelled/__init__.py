"""The user's labelled sequences: their files, layouts, steps and batches."""
