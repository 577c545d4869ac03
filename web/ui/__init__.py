"""The web UI for jobs, workers and storage.

Pages are read-only, and rendered on the server from Jinja templates with autoescaping. A page is a
function from a `PageRequest` to a response. `static/live.js` refreshes it in the browser.
"""
