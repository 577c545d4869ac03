"""The JobTracker's gRPC services, for clients and TaskTrackers.

They translate calls into scheduler events and journal queries, and hold no job state.
"""
