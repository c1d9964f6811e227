"""The Python examples in the README and the manual run as they are printed."""

import re
import subprocess
import sys

from tests.support.externals import ROOT


def examples(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / page).read_text())


def test_the_readmes_function_is_called_as_it_says(site):
    site.write("my_tools.py", examples("README.md")[0])
    site.launch("my_tools.py")
    assert site.run("call", "my-tools_convert", "amount=100").stdout == "92.0\n"


def test_the_manuals_examples_work(site):
    forecast, order, embedding = examples("docs/python.md")
    site.write("weather.py", forecast)
    result = site.json("call", "weather_forecast", "city=Lisbon", "-c", "weather.py")
    assert result["structuredContent"] == {"degrees": 21.5, "sky": "clear"}
    subprocess.run([sys.executable, "-c", f"{order}\ntest_order()"], check=True)
    done = subprocess.run([sys.executable, "-c", embedding], cwd=ROOT, env=site.env, capture_output=True, check=True)
    assert done.stdout.endswith(b"]\n42\n")
