"""Views, copies, casts, joins and factories."""
