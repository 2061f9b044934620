"""Starting Rowmill's processes: workers, beat, the web server, embedded servers, and a whole local fleet."""
