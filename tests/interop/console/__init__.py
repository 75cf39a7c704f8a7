"""The web console in Chromium. As a package, its tests can share a browser that others do not."""
