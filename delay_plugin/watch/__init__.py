"""What `--http` serves: health checks, metrics and the web page."""
