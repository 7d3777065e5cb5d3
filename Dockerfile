# The one image that runs forestage's pipeline steps and the agent in every training pod.
ARG BASE=python:3.11-slim

# A stage of its own, so that the libraries are installed again only when their list changes.
FROM ${BASE} AS requirements
COPY pyproject.toml .
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" >all.txt \
 # GPU nodes wait for this image, so what only `forestage demo` needs stays out.
 && grep -vE '^(mpi4py|mpich|numpy|scikit-learn|scipy)\b' all.txt >/requirements.txt

FROM ${BASE} AS libraries
COPY --from=requirements /requirements.txt /opt/forestage/
RUN python -m venv --without-pip /opt/forestage \
 && pip --python /opt/forestage/bin/python install --no-cache-dir -r /opt/forestage/requirements.txt

FROM libraries AS builder
RUN pip install --no-cache-dir 'setuptools>=77,<100' wheel
WORKDIR /source
COPY . .
RUN pip wheel --quiet --no-deps --no-build-isolation --wheel-dir /wheels . \
 && pip --python /opt/forestage/bin/python install --quiet --no-deps --root /installed --ignore-installed /wheels/*.whl

FROM libraries
COPY --from=builder /installed/ /
ENV PATH=/opt/forestage/bin:$PATH PYTHONUNBUFFERED=1
CMD ["forestage", "--help"]
