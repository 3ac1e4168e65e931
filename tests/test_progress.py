from abreast import progress


def test_a_log_gets_a_plain_line_every_few_seconds(capsys, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.showing_progress() as shown:
        shown.note("[bold]start")
        for step in range(1, 13):
            now[0] += 1
            shown.advance("Step", step, 1200, "loss 1")
    expected = "[bold]start\nStep 5/1,200  loss 1\nStep 10/1,200  loss 1\n"
    assert capsys.readouterr() == ("", expected)
