// Makes a study's saved view the default of its experiment. MLflow reads the columns and charts
// from localStorage, and applies a saved view only until the page is reloaded or left.
(() => {
  const defaults = {
    "mlflow.workflowType_v1": "machine_learning",
    "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": true,
  };
  for (const [key, value] of Object.entries(defaults)) {
    if (localStorage.getItem(key) === null) localStorage.setItem(key, JSON.stringify(value));
  }

  function fetchTags(experimentId) {
    const request = new XMLHttpRequest(); // synchronous, as getItem is
    request.open("GET", `ajax-api/2.0/mlflow/experiments/get?experiment_id=${experimentId}`, false);
    request.send();
    const tags = JSON.parse(request.responseText).experiment.tags ?? [];
    return Object.fromEntries(tags.map(({ key, value }) => [key, value]));
  }

  const getItem = Storage.prototype.getItem;
  const stateKeyPattern = /-ExperimentPage-\["(\d+)"\]-ReactComponentState$/;

  function findViewState(storage, stateKey, experimentId) {
    const tags = fetchTags(experimentId);
    const getState = (viewKey) => JSON.parse(tags[`mlflow.sharedViewState.${viewKey}`]).state;
    const viewKey = new URLSearchParams(location.hash.split("?")[1]).get("viewStateShareKey");
    if (viewKey) return JSON.stringify(JSON.parse(getState(viewKey)));
    // The user's own changes last until a sync changes the view.
    const state = getState(tags["sweeps.view"]);
    if (getItem.call(storage, `sweeps.view.${experimentId}`) !== state) {
      storage.setItem(`sweeps.view.${experimentId}`, state);
      storage.setItem(stateKey, state);
    }
    return getItem.call(storage, stateKey);
  }

  Storage.prototype.getItem = function (key) {
    const experimentId = stateKeyPattern.exec(key)?.[1];
    try {
      if (experimentId) return findViewState(this, key, experimentId);
    } catch {
      // The experiment or the view is not ours.
    }
    return getItem.call(this, key);
  };
})();
