"""The document for an incident review: its content is stated once as blocks, and rendered as HTML or Markdown."""
