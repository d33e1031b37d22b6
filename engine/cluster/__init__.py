"""From leaves to segments: fitting, and the search that the methods share. It sees no rows."""
