"""MLflow's server application, with a script that makes its UI keep our saved views.

`mlflow server --app-name sweeps` finds `create_app` by its entry point.
"""

from importlib import resources
from pathlib import Path
from typing import Any

from mlflow.server import app
from mlflow.server.fastapi_app import create_fastapi_app


def create_app() -> Any:
    """Return MLflow's ASGI application, whose page runs `ui_defaults.js` before its own script."""
    script = resources.files(__package__).joinpath("ui_defaults.js").read_text()
    page = Path(app.static_folder or "", "index.html").read_text()
    page = page.replace("</head>", f"<script>{script}</script></head>", 1)
    app.view_functions["serve"] = lambda: page
    return create_fastapi_app(app)
