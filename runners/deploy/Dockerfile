# A Beam worker with cropfeed and without TensorFlow, for Dataflow and Flink.
# `python -m cropfeed.runners.images FOLDER` fills in the versions, and puts the wheel beside this file.
FROM python:@PYTHON@-slim

COPY --from=apache/beam_python@PYTHON@_sdk:@BEAM@ /opt/apache/beam /opt/apache/beam
COPY cropfeed-*.whl /wheels/
RUN pip install --no-cache-dir /wheels/cropfeed-*.whl "apache-beam[gcp]==@BEAM@"
RUN pip check && python -c "import cropfeed.pipelines.stages"

# Numba's cache is for one kind of processor, so workers fill it, in a folder that any user can make.
ENV NUMBA_CACHE_DIR=/tmp/numba
# Beam makes a virtual environment for each worker. Without those, the workers of a pool would all install the job's
# wheel into one site-packages at the same time.
ENTRYPOINT ["/opt/apache/beam/boot"]
