-- For wrk: POST the first argument, and count the replies that are not the echo of "hello".
local threads = {}
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method, wrk.body = "POST", args[1]
end

function response(status, headers, body)
  if status ~= 200 or not body:find('"text":"hello"', 1, true) or body:find('"isError":true', 1, true) then
    wrong, example = wrong + 1, status .. " " .. body
  end
end

function done(summary)
  local errors = summary.errors
  local failures = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    failures = failures + thread:get("wrong")
    print(thread:get("example") or "")
  end
  print(summary.requests, summary.duration / 1e6, failures)
end
