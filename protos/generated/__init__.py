"""The code that protos/generate.sh generates. Do not edit it."""
