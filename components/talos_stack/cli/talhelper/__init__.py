"""Turning a talhelper project into a stack file that describes the same cluster."""
