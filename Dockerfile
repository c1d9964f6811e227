# The gateway's image. On Kubernetes, workspaces' pods run it too.
# BASE is any Debian or Ubuntu with Python 3.11 or later. PACKAGES are for your servers: these are what `npx` needs.
ARG BASE=python:3.13-slim

FROM ${BASE} AS system
# These two steps are word for word the Docker sandbox's, so the two images share their layers.
USER root
# libatomic is for the Node.js inside Playwright.
RUN wanted=; for program in bash chromium curl git ps unzip; do \
      command -v $program > /dev/null || wanted="$wanted $(echo $program | sed s/^ps$/procps/)"; done; \
    ldconfig -p | grep -q libatomic || wanted="$wanted libatomic1"; \
    [ -n "$(find /usr/share/fonts -name 'NotoSansCJK-*' -o -name 'wqy-*')" ] || wanted="$wanted fonts-wqy-microhei"; \
    if [ -n "$wanted" ] && command -v apt-get > /dev/null; then \
      apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates fonts-dejavu-core $wanted \
      && rm -rf /var/lib/apt/lists/*; fi
# The official Python images come without the standard library's bytecode, which a read-only sandbox cannot cache.
RUN python3 -c 'import compileall, os; compileall.compile_dir(os.path.dirname(os.__file__), quiet=2, workers=0)'
ARG PACKAGES="nodejs npm"
RUN python3 -c 'import ensurepip' 2> /dev/null || PACKAGES="$PACKAGES python3-venv"; \
    apt-get update -qq && apt-get install -y -qq --no-install-recommends bubblewrap $PACKAGES \
    && rm -rf /var/lib/apt/lists/*
ENV TOOLSCORE_MODEL_DIR=/opt/toolscore/model TOOLSCORE_PACKAGES_DIR=/opt/toolscore/environments

FROM system AS libraries
WORKDIR /source
# With a folder `offline` beside this file, its wheels and its `model` are used, and nothing is downloaded.
COPY pyproject.toml constraints.txt offlin[e] ./
RUN python3 -m venv /opt/toolscore/venv \
    && if ls *.whl > /dev/null 2>&1; then printf '[global]\nno-index = true\nfind-links = /source\n' > /etc/pip.conf; fi \
    && python3 -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; \
print(*(each for each in project['dependencies'] if not each.startswith('toolscore[')), sep='\n'); \
print(*extras['sandbox'], *extras['kubernetes'], *extras['otel'], *extras['postgres'], *extras['tasks'], sep='\n')" > wanted \
    && /opt/toolscore/venv/bin/pip install --quiet --no-cache-dir --constraint constraints.txt --requirement wanted \
    && ln -s /opt/toolscore/venv/lib/python3*/site-packages /opt/toolscore/libraries
# The shared environment. Pods look for it under `image`, and bubblewrap in this container under `host`.
ARG PYTHON_PACKAGES="numpy pandas matplotlib pillow openpyxl"
COPY toolscore/sandbox/inside/install_packages.py ./
RUN python3 -I install_packages.py /opt/toolscore/packages/image /opt/toolscore/libraries $PYTHON_PACKAGES \
    && ln -s image /opt/toolscore/packages/host && chmod -R a+rX /opt/toolscore/packages

FROM libraries AS product
COPY README.md mcp_tools.json ./
COPY toolscore toolscore
COPY servers servers
RUN /opt/toolscore/venv/bin/pip install --quiet --no-cache-dir --no-deps --target /product . \
    && rm -r /product/bin && if [ -d model ]; then cp -r model /product; fi \
    && TOOLSCORE_MODEL_DIR=/product/model /opt/toolscore/venv/bin/python -c \
       'from toolscore.common.ranking.model_files import *; download(model_folder())' \
    && chmod -R a+rX /product

FROM system
COPY --from=libraries /opt/toolscore /opt/toolscore
COPY --from=product /product /opt/toolscore
RUN echo /opt/toolscore > /opt/toolscore/libraries/toolscore.pth \
    && printf '#!/bin/sh\nexec /opt/toolscore/venv/bin/python -P -m toolscore "$@"\n' > /usr/local/bin/toolscore \
    && chmod 755 /usr/local/bin/toolscore \
    && mkdir $TOOLSCORE_PACKAGES_DIR && /opt/toolscore/venv/bin/python -c "import glob, json; \
from toolscore.sandbox.package_folder import SandboxSettings, packages_folder; \
packages = json.load(open(*glob.glob('/opt/toolscore/packages/image/*/packages.json'))); \
packages_folder(SandboxSettings(packages=packages)).symlink_to('/opt/toolscore/packages')" \
    && useradd --uid 10001 --create-home toolscore && install -d -o toolscore -g toolscore -m 700 /data
USER 10001:10001
ENV TOOLSCORE_HOME=/data
WORKDIR /home/toolscore
VOLUME /data
EXPOSE 8765
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:8765/healthz"]
ENTRYPOINT ["toolscore"]
CMD ["launch", "--host", "0.0.0.0"]
