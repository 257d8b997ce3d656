import numpy as np
import pandas as pd
import pytest

import kagglekit as kk

EVENTS = [(0.5, 1.25, "NA"), (2.0, 2.0, "007"), (3.0, 4.5, "car, loud")]
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tAnnotation\n"


def read(tmp_path, text):
    (path := tmp_path / "events.txt").write_bytes(text.encode())
    return kk.events.read(path)


def triples(events):
    return list(events[["onset", "offset", "label"]].itertuples(index=False, name=None))


@pytest.mark.parametrize(
    "text",
    [
        "0.5\t1.25\tNA\n2\t2\t007\n3\t4.5\tcar, loud",
        '\ufeff0,5\t1,25\tNA\r\n\\\t100.0\t-1\r\n\r\n2,0\t2,0\t007\t\r\n3\t4,5\t"car, loud"\r\n',
        "0.5 1.25 NA\n2  2  007\n3 4.5 car, loud\n",
        "Walk in May\n0.5\t1.25\tNA\n2\t2\t007\n3\t4.5\tcar,\xa0loud",
        "0,5;1,25;NA\n2;2;007\n3;4,5;car, loud\n",
        "Walk, 3 May\n0,5;1,25;NA\n2,0;2,0;007\n3;4,5;car, loud\n",
        "sep=;\n0,5;1,25;NA\n2,0;2,0;007\n3;4,5;car, loud\n",
        '0.5, 1.25, NA\n2,2,007\n3,4.5,"car, loud"\n,,\n',
        'My notes\nLabel,Start,End\nNA,0.5,1.25\n007,2,2\n"car, loud",3,4.5\n',
        "1\t0.5\t1.25\tNA\n1\t2\t2\t007\n1\t3\t4.5\tcar, loud\n",
        "".join(f"a.wav\thome\t{a}\t{b}\t{label}\tmixture\ta\n" for a, b, label in EVENTS),
        RAVEN
        + "".join(
            f"{n}\t{view} 1\t1\t{a}\t{b}\t0\t{label}\n"
            for n, (a, b, label) in enumerate(EVENTS)
            for view in ("Waveform", "Spectrogram")
        ),
    ],
)
def test_every_way_of_saving_reads_alike(tmp_path, text):
    assert triples(read(tmp_path, text)) == EVENTS


def test_a_label_may_hold_another_delimiter(tmp_path):
    assert triples(read(tmp_path, "onset,offset,label\n1,2,a;b;c")) == [(1, 2, "a;b;c")]


def test_a_raven_table_over_several_files_counts_from_each_start(tmp_path):
    header = "Selection\tBegin Time (s)\tEnd Time (s)\tBegin File\tFile Offset (s)\tSpecies\n"
    events = read(tmp_path, f"{header}1\t1\t2\ta.wav\t1\towl\n2\t61.5\t63\tb.wav\t1.5\towl\n")
    assert triples(events) == [(1, 2, "owl"), (1.5, 3, "owl")]
    assert list(events["file"]) == ["a.wav", "b.wav"]


@pytest.mark.parametrize(
    "text",
    [
        "x\\a.wav\t1\t2\tcar\nb.wav\n",
        "filename\tonset\toffset\tevent_label\nx/a.wav\t1\t2\tcar\nb.wav\t\t\t\n",
    ],
)
def test_a_line_with_no_event_marks_a_silent_file(tmp_path, text):
    events = read(tmp_path, text)
    assert len(events) == 1
    assert list(events["file"].cat.categories) == ["x/a.wav", "b.wav"]
    kk.events.write(events, path := tmp_path / "again.txt")
    assert path.read_text() == "x/a.wav\t1.000000\t2.000000\tcar\nb.wav\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\t2\tcar\n3\t4\t\n", "line 2: the event has no label"),
        ("2\t1\tcar\n", "line 1: the event lasts from 2 to 1"),
        ("1\tnan\tcar\n", "not two times"),
        ("0:01\t0:02\tcar\n", "not two times"),
        ("a.wav\t1\t2\tcar\n1\t2\tcar\n", "line 2 names no file"),
        ("onset,offset,label\n1,2,car,loud\n", "line 2 has more cells"),
        ("Begin Time (s),End Time (s),Begin File,Species\n1,2,a,x\n3,4,b,x", "File Offset"),
        ('file,onset,offset,label\na.wav,1,2,"car\nloud"', "line 2: a quote is not closed"),
        ('a.wav,1,2,car\nb.wav,"1,2,car', "line 2: a quote is not closed"),
        ("a.wav,1,2,car\nloud", "line 2 is neither"),
        ("0\t1e12\tcar", "over the limit of 10,000,000"),
        ('1\t2\t"car\tloud"', "quote is not closed"),
        ("onset,offset,note\n1,2,car\n", "one column of labels"),
        ("onset,offset,species,annotation\n1,2,owl,faint\n", "one column of labels"),
        (RAVEN + "1\tSpectrogram 1\t1\t1\t2\t0\n", "line 2: the event has no label"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(kk.InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("format", ["dcase", "audacity", "raven", "csv"])
def test_what_is_written_reads_back(tmp_path, format):
    rows = [*EVENTS, (5.0, 6.0, '"so-called" song; 1;2')]
    events = pd.DataFrame(rows, columns=["onset", "offset", "label"]).assign(file="a b.wav")
    kk.events.write(events, path := tmp_path / "events.txt", format)
    assert triples(kk.events.read(path)) == rows
    kk.events.write(events[:0], path, format)
    assert kk.events.read(path).empty


def test_labels_for_audacity_hold_one_recording(tmp_path):
    events = pd.DataFrame({"file": ["a", "b"], "onset": 0, "offset": 1, "label": "car"})
    with pytest.raises(kk.InputError, match="one recording"):
        kk.events.write(events, tmp_path / "labels.txt", "audacity")


@pytest.mark.parametrize("rate", [50, 44100 / 1024])
def test_frames_and_events_turn_into_each_other(rate):
    active = np.random.default_rng(0).random((300, 3)) < 0.5
    events = kk.events.from_frames(active, ["a", "b", "c"], frame_rate=rate)
    assert events["onset"].is_monotonic_increasing
    again = kk.events.to_frames(events, ["a", "b", "c"], frame_rate=rate, frames=300)
    assert (again == active).all()
    with pytest.raises(kk.InputError, match="booleans"):
        kk.events.from_frames(active * 0.5, ["a", "b", "c"], frame_rate=rate)


def test_the_list_of_tut_2016(real_data):
    events = kk.events.read(real_data / "sed-scoring/tut2016_development_events.txt")
    assert events.groupby("scene")["label"].nunique().to_dict() == {
        "home": 11,
        "residential_area": 7,
    }
