"""Time series: from a file's times and values to the windows that a forecaster learns from."""
