-- wrk's half of load.py. The arguments are a pause in milliseconds, then a body for each thread.
-- A thread always asks the same thing, so it need only collect the different answers that it gets.

local threads = {}

function setup(thread)
  table.insert(threads, thread)
  thread:set("number", #threads)
end

function init(args)
  answers, shed, late = {}, 0, 0
  local pause_ms, body = tonumber(args[1]), args[1 + number]
  if pause_ms > 0 then
    delay = function() return pause_ms end
  end
  if body then
    wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", body, "application/json"
  end
end

function response(status, _, body)
  if status == 429 then
    shed = shed + 1
  elseif status == 422 and body:find("deadline-exceeded", 1, true) then
    late = late + 1
  elseif status ~= 200 and status ~= 202 then
    refusal = status .. " " .. body:gsub("%s", " ")
  elseif wrk.body then
    local _, key = body:find('"data":', 1, true)
    -- An output that is kept has no data, and then the workload checks the tensor itself.
    answers[key and body:sub(key + 1, (body:find("]", key, true))) or "null"] = true
  end
end

function done(summary, latency)
  local errors, all_shed, all_late = summary.errors, 0, 0
  for _, thread in ipairs(threads) do
    all_shed, all_late = all_shed + thread:get("shed"), all_late + thread:get("late")
  end
  print("totals", summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.timeout, all_shed, all_late)
  for index, thread in ipairs(threads) do
    local refused = thread:get("refusal")
    if refused then print("refusal", refused) end
    for answer in pairs(thread:get("answers")) do print("answer", index - 1, answer) end
  end
end
