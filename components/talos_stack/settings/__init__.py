"""Reading a stack file. This package knows no particular add-on, site or DNS provider."""
