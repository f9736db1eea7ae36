"""What is kept on disk: folders, settings files, tables, and the pages of reports."""
