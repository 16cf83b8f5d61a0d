"""Steps as their frameworks count them, in programs that have never heard of stepwatch."""

import sys
import threading
from unittest.mock import MagicMock

import pytest
from helpers import STEPWATCH, execute, record_of_run, results_of, script

from stepwatch.collect.host.torch_labels import TorchLabels

pytest.importorskip("torch")

TRAINING = """
import json, time, torch
torch.manual_seed(0), torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 1))
optimizers = [torch.optim.SGD(part.parameters(), 0.01) for part in model]

def evaluate():
    time.sleep(0.3)

def save_checkpoint():
    time.sleep(0.2)

def train(run=model):
    for step in range(1, 41):
        for _ in range(3):
            run(torch.randn(8 + step % 5, 64)).square().mean().backward()
        time.sleep(0.005)
        for each in optimizers:
            each.step(), each.zero_grad()
        if step % 15 == 0:
            evaluate(), save_checkpoint()
"""


def test_accumulated_steps_of_two_optimizers_are_counted_and_pauses_kept_apart(tmp_path):
    record = record_of_run(tmp_path, script(tmp_path, TRAINING + "train()"))
    assert (record["steps"], record["step_count_exact"]) == (40, True)
    assert record["step_source"] == "an optimizer step"
    apart = {each["kind"]: each for each in record["apart"]}
    assert apart["evaluation"]["steps"] == apart["checkpoint"]["steps"] == [15, 30]
    assert 0.8 * 600e3 < apart["evaluation"]["total_us"] < 1.5 * 600e3
    assert record["step_max_us"] < 300e3
    paused = [each for each in record["slow_steps"] if each["kind"] == "evaluation and checkpoint"]
    assert [(each["index"], each["function"]) for each in paused] == [
        (15, "evaluate"),
        (30, "evaluate"),
    ]


def test_a_watch_with_no_marks_finds_them_too():
    code = """
import stepwatch
with stepwatch.watch(quiet=True) as w:
    train()
print(json.dumps(w.report().to_dict()))
"""
    record = results_of(TRAINING + code)
    assert (record["steps"], record["step_source"]) == (40, "an optimizer step")
    assert record["findings"][0]["function"] == "train"


def test_what_a_program_compiles_and_computes_is_unchanged(tmp_path):
    code = """
graphs = []
def backend(graph, inputs):
    graphs.append(graph.code)
    return graph.forward

torch.compile(lambda: [each.step() for each in optimizers], backend=backend)()
train(torch.compile(model, backend=backend))
print(json.dumps([graphs, model[1].weight.tolist()]))
"""
    program = script(tmp_path, TRAINING + code)
    plain, measured = execute(sys.executable, program), execute(*STEPWATCH, "run", program)
    assert plain.stdout in measured.stdout
    assert "41 optimizer steps" in measured.stdout + measured.stderr


@pytest.mark.parametrize(("rows", "noun"), [(1, "a generated token"), (8, "a decoding step")])
def test_generated_tokens_are_steps_and_prefill_is_not(rows, noun, tmp_path):
    """Against a stand-in for the one class of transformers that is followed."""
    package = tmp_path / "transformers/generation"
    package.mkdir(parents=True)
    (package / "stopping_criteria.py").write_text(
        "class StoppingCriteriaList(list):\n    def __call__(self, ids): return ids.shape[1] == 25"
    )
    code = f"""
        import itertools, time, types
        from transformers.generation.stopping_criteria import StoppingCriteriaList
        for _ in range(4):
            is_done = StoppingCriteriaList()
            time.sleep(0.1)
            for count in itertools.count(1):
                time.sleep(0.002)
                if is_done(types.SimpleNamespace(shape=({rows}, count))):
                    break
    """
    record = record_of_run(tmp_path, script(tmp_path, code))
    assert (record["steps"], record["step_source"]) == (100, noun)
    assert [each["steps"] for each in record["apart"] if each["kind"] == "prefill"] == [
        [26, 51, 76]
    ]
    assert record["step_max_us"] < 100e3


def test_requests_are_steps_and_the_time_between_them_is_nobodys(tmp_path):
    code = """
        import http.client, threading, time, torch
        from concurrent.futures import ThreadPoolExecutor
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
        torch.set_num_threads(1)
        model, pool = torch.nn.Linear(768, 768), ThreadPoolExecutor(1)
        torch.optim.SGD(model.parameters()).step()  # sampling starts at a launch or a mark

        def infer():
            return model(torch.ones(512, 768))

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                pool.submit(infer).result()
                self.send_response(200), self.end_headers()

        def ask():
            for number in range(60):
                connection = http.client.HTTPConnection(*server.server_address)
                connection.request("GET", "/"), connection.getresponse().read()
                time.sleep(0.4 if number % 20 == 10 else 0)
            server.shutdown()

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=ask).start()
        server.serve_forever()
    """
    record = record_of_run(tmp_path, script(tmp_path, code))
    assert (record["steps"], record["step_source"]) == (60, "a request")
    assert sum(each["total_us"] for each in record["apart"] if each["kind"] == "idle") > 1.2e6
    assert record["lines"][0]["function"] == "infer"
    assert record["findings"] == []


def test_the_profiler_outlasts_an_optimizers_range_that_nvtx_did_not_show(monkeypatch):
    """PyTorch prints an internal error otherwise."""
    torch, labels = MagicMock(), TorchLabels()
    torch._C._current_graph_task_id.return_value = -1
    monkeypatch.setitem(sys.modules, "torch", torch)
    labels._sampler = MagicMock(**{"sw_in_an_operator.return_value": 0})
    labels._sampler.sw_switch_labels = lambda on, _: setattr(labels._state, "is_on", on)
    labels._state.is_on, labels._thread, labels._name_modules = True, threading.get_ident(), id
    ended = []
    for _ in range(2):
        labels.at_a_step(in_a_range=True)
        ended.append(torch._C._autograd._disable_profiler.called)
    assert ended == [False, True]
