# The sandbox's image: BASE, with the libraries of the built-in servers. Their own code is mounted when it starts.
ARG BASE
FROM ${BASE}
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
COPY libraries /opt/toolscore/libraries
RUN chmod -R a+rX /opt/toolscore && (python3 -m compileall -qq -j0 /opt/toolscore || true)
