"""Authentik: single sign-on, and the proxy in front of protected URLs."""
