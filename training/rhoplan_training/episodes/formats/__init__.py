"""Files as tables or as topics, a module for each format. A format's library is imported only when it is read."""
