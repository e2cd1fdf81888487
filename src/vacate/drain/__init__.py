"""The drain engine: classify pods, cordon, evict, surge and wait, reporting typed events. Never prints."""
