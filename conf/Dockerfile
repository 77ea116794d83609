# An image for Kubernetes. BASE is a Spark image with Python and pip, such as Apache's.
ARG BASE
FROM ${BASE}

USER root
# Nothing else of the checkout, whose properties files may hold keys.
COPY pyproject.toml README.md /bpe-spark/
COPY bpe_spark /bpe-spark/bpe_spark
COPY jobs /bpe-spark/jobs
COPY conf/log4j2.properties /bpe-spark/conf/
# Apache's images have Python 3.10, which is too old, so uv fetches one. Spark 3.5 imports
# distutils, which 3.11 is the last to have. spark-submit puts the image's own pyspark first.
ENV UV_PYTHON_INSTALL_DIR=/opt/python UV_NO_CACHE=1
RUN python3 -m pip install --no-cache-dir uv \
    && python3 -m uv venv --python 3.11 /opt/bpe-spark \
    && python3 -m uv pip install --compile-bytecode --python /opt/bpe-spark/bin/python /bpe-spark
ENV PYSPARK_PYTHON=/opt/bpe-spark/bin/python PYSPARK_DRIVER_PYTHON=/opt/bpe-spark/bin/python
USER 185
