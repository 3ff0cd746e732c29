"""Settings for nbval. The notebooks' kernels inherit this environment."""

import os

os.environ["TQDM_DISABLE"] = "1"
os.environ["PLOTLY_RENDERER"] = "plotly_mimetype"

NOT_COMPARED = ("application/vnd.plotly.v1+json", "text/html", "stderr")


def pytest_collectstart(collector):
    """nbval compares text exactly. Figures, HTML and other libraries' warnings are left out."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += NOT_COMPARED
