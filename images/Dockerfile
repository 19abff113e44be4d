# The shell of a pair's image. npumatrix installs the packages into a container of it and commits the result, so
# that mirrors, proxies and their credentials reach the install but never a layer or the image's history.
ARG BASE=quay.io/ascend/cann:8.5.0-910b-ubuntu22.04-py3.11
FROM ${BASE}

USER root
# The install runs as the user who started it.
RUN mkdir -p /opt/npumatrix && chmod 1777 /opt/npumatrix
WORKDIR /tmp
