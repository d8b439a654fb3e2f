"""Circuits that measure, reset or apply channels as they run: three ways, and the choice of one."""
