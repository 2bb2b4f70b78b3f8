"""URLs and archives. They are copied to and from the driver's disk, so all other code handles local files."""
