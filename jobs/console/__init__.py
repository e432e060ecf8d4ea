"""The operator's console.

To add a page:

1. Write a view under `@page(Permission.…)` from `jobs.console.pages`. It is called with the request, the `Actor` and
   the URL's arguments. It reads through the actor (`actor.executions()`), and changes things only through
   `jobs.operations`. A `Refusal` that it lets out is shown to the user. An action takes `methods=["POST"]`.
2. Name it in `urls.py`, and always link to it by that name.
3. Give it a template that extends `batch/base.html` and fills the blocks `title`, `crumbs`, `heading`, `lead`,
   `actions` and `content`. `{% load batch %}` has the tags for tables, statuses, numbers and times, and
   `perms.batch.operate` says whether to offer a button. `paging.paginate` and `batch/parts/pager.html` page a list.

Pages hold no inline script. `static/batch/console.js` lists the `data-` attributes that it acts on.
"""
