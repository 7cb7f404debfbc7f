<?xml version="1.0" encoding="utf-8"?>
<testsuite name="smollm2-135m at http://127.0.0.1:34241/v1, 2027-01-04 11:27Z" time="154.5" errors="0" tests="28" failures="4" skipped="5">
  <testcase classname="llmforensics.probe" name="models_endpoint" />
  <testcase classname="llmforensics.probe" name="basic_chat" />
  <testcase classname="llmforensics.probe" name="model_echo" />
  <testcase classname="llmforensics.probe" name="usage_fields" />
  <testcase classname="llmforensics.probe" name="stream_shape" />
  <testcase classname="llmforensics.probe" name="stream_usage" />
  <testcase classname="llmforensics.probe" name="tool_calls">
    <failure message="fail: tools is accepted but ignored: the prompt has 37 tokens with it and without, so the model never sees it. Use a chat template or a route that supports tools." />
  </testcase>
  <testcase classname="llmforensics.probe" name="json_object">
    <failure message="fail: response_format is accepted but ignored: the answer is not JSON. Ask for the format in the prompt, validate each answer, and retry." />
  </testcase>
  <testcase classname="llmforensics.probe" name="json_schema_strict" />
  <testcase classname="llmforensics.probe" name="logprobs" />
  <testcase classname="llmforensics.probe" name="temperature" />
  <testcase classname="llmforensics.probe" name="stop_sequences" />
  <testcase classname="llmforensics.probe" name="error_shape">
    <skipped message="partial: A model that does not exist gets an answer, with status 200. A misspelt model goes unnoticed: check the name against /models, or in each response." />
  </testcase>
  <testcase classname="llmforensics.probe" name="streamed_tool_calls">
    <failure message="fail: tools is accepted but ignored: the prompt has 37 tokens with it and without, so the model never sees it. Use a chat template or a route that supports tools." />
  </testcase>
  <testcase classname="llmforensics.probe" name="parallel_tool_calls">
    <failure message="fail: tools is accepted but ignored: the prompt has 46 tokens with it and without, so the model never sees it. Use a chat template or a route that supports tools." />
  </testcase>
  <testcase classname="llmforensics.probe" name="max_tokens" />
  <testcase classname="llmforensics.probe" name="max_completion_tokens" />
  <testcase classname="llmforensics.probe" name="top_p" />
  <testcase classname="llmforensics.probe" name="penalties" />
  <testcase classname="llmforensics.probe" name="n">
    <skipped message="unsupported: The request is refused with status 400." />
  </testcase>
  <testcase classname="llmforensics.probe" name="top_logprobs" />
  <testcase classname="llmforensics.probe" name="cached_tokens" />
  <testcase classname="llmforensics.probe" name="reasoning_tokens">
    <skipped message="inconclusive: The model did not reason, and usage has no field for it." />
  </testcase>
  <testcase classname="llmforensics.probe" name="malformed_request" />
  <testcase classname="llmforensics.probe" name="stream_unicode">
    <skipped message="inconclusive: The model wrote no Chinese and no emoji." />
  </testcase>
  <testcase classname="llmforensics.probe" name="stream_agreement" />
  <testcase classname="llmforensics.probe" name="buffering">
    <skipped message="partial: Something held the stream back and released it in bursts: 72 events arrived in 1 burst, the first after 10.2 s, and 100% of the gaps are 5 ms or less. Turn off buffering and compression for this route (nginx: proxy_buffering off, gzip off), or send X-Accel-Buffering: no from the upstream." />
  </testcase>
  <testcase classname="llmforensics.probe" name="models_callable" />
</testsuite>
