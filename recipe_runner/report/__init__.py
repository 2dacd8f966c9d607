"""The report of a run, as JSON, terminal text, HTML, Markdown and JUnit."""
