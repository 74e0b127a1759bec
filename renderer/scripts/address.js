// Where the page is now, which a script can change with no request.
() => location.href;
