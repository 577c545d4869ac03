"""Hadoop's SequenceFile format."""
