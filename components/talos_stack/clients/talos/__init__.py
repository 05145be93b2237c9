"""The Talos API, through `talosctl`."""
