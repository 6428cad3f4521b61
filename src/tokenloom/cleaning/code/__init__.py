"""Cleaning steps and features for C, C++ and OpenCL."""
