# One image for every daemon and for the commands. From the top of the repository:
#   docker build -f deploy/Dockerfile -t howdah .
# BASE may be any Debian-like image with Python 3.11.4 or later and its venv module.
ARG BASE=python:3.13-slim

FROM $BASE AS build
COPY . /source
# With wheels in deploy/wheels, the build needs no network. Under /opt, because tools such as
# mrjob look for the streaming jar beside `hadoop`, but never in /usr.
RUN python3 -m venv /opt/howdah \
    && if [ -d /source/deploy/wheels ]; then \
        export PIP_NO_INDEX=1 PIP_FIND_LINKS=/source/deploy/wheels; \
    fi \
    && /opt/howdah/bin/pip install --no-cache-dir --no-compile /source dumb-init \
    && cd /opt/howdah/lib/python3*/site-packages \
    && rm -rf pyarrow/include pyarrow/tests pyarrow/*flight* numpy/*/tests numba/tests \
    && /opt/howdah/bin/python -m compileall -q -j 0 . \
    && mkdir -p /opt/howdah/var/cache/howdah/kernels \
    && cd / && /opt/howdah/bin/python -m howdah.tasktracker.runner.kernel_loader

FROM $BASE
COPY --from=build /opt/howdah /opt/howdah
RUN useradd --uid 1000 --user-group --create-home howdah \
    && install -d -o howdah -g howdah /data /etc/howdah /work
ENV PATH=/opt/howdah/bin:$PATH HOWDAH_HOME=/data LANG=C.UTF-8
USER 1000:1000
WORKDIR /work
# dumb-init reaps orphaned processes. It signals only its child, so daemons stop their own tasks.
ENTRYPOINT ["dumb-init", "--single-child", "--"]
CMD ["howdah", "--help"]
