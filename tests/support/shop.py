"""A small site with a login, a form in a frame, a dialog and a download."""

from urllib.parse import parse_qs

INVOICE = "item,quantity\nlamp,3\n"
_MENU = "".join(
    f'<li><a href="/{name.lower()}">{name}</a></li>' for name in ("Home", "Lamps", "Desks", "Chairs", "Help")
)


def _page(title, main):
    return f"""<!doctype html><title>{title}</title><header><nav><ul>{_MENU}</ul></nav></header>
        <main><h1>{title}</h1>{main}</main><footer><p>Open on weekdays. <a href="/terms">Terms</a></p></footer>"""


def _log_in(request, body):
    if parse_qs(body.decode()) == {"user": ["ada"], "password": ["lovelace"]}:
        return 303, {"location": "/account", "set-cookie": "session=ada; HttpOnly"}, ""
    fields = "<p><label>User <input name=user></label><p><label>Password <input name=password type=password></label>"
    return _page("Sign in", f"<form method=post>{fields}<p><button>Sign in</button></form>")


def _for_members(page):
    def answer(request, body):
        return page if "session=ada" in request.headers.get("cookie", "") else (303, {"location": "/login"}, "")

    return answer


def _order(request, body):
    if order := parse_qs(body.decode()):
        return f'<p>Ordered {order["quantity"][0]} of {order["item"][0]}.</p><a href="/invoice.csv">Invoice</a>'
    return """<form method=post onsubmit="return confirm('Place this order?')">
        <p><label>Item <select name=item><option>desk<option>lamp</select></label>
        <p><label>Quantity <input name=quantity></label><p><button>Order</button></form>"""


PAGES = {
    "/login": _log_in,
    "/account": _for_members(_page("Account", '<p>Welcome, Ada.</p><iframe src="/order" height=300></iframe>')),
    "/order": _order,
    "/invoice.csv": _for_members((200, {"content-disposition": "attachment; filename=invoice.csv"}, INVOICE)),
}
