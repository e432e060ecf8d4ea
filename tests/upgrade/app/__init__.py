"""A user's app, written against the manual of the first release. It has to work unchanged in every later one."""
