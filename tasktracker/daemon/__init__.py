"""The TaskTracker daemon, which launches attempts and serves map outputs."""
